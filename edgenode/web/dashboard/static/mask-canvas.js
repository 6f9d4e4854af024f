// A mask that is being drawn: the present one, and the strokes on top of it. Points are shares of the width and height.

const COLOUR = "#c026d3";
// As the watcher reads a mask: no brighter than this is black.
const BLACK_MAX = 16;
const HALF_OPAQUE = 128;

export class MaskCanvas {
  constructor(canvas, width, height, present) {
    Object.assign(canvas, { width, height });
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { willReadFrequently: true });
    this.strokes = [];
    this.base = present && this.#ignoredPartsOf(present);
    this.draw();
  }

  // `stroke` is {shape: "brush" or "box", ignores, width, points}. Its points may be added to, before `draw`.
  add(stroke) {
    this.strokes.push(stroke);
    this.draw();
  }

  undo() {
    this.strokes.pop();
    this.draw();
  }

  draw() {
    const { context, canvas } = this;
    context.clearRect(0, 0, canvas.width, canvas.height);
    if (this.base) context.putImageData(this.base, 0, 0);
    for (const { shape, ignores, width, points } of this.strokes) {
      const pixels = points.map(([x, y]) => [x * canvas.width, y * canvas.height]);
      const [[left, top], [right, bottom]] = [pixels[0], pixels.at(-1)];
      Object.assign(context, { fillStyle: COLOUR, strokeStyle: COLOUR, lineCap: "round", lineJoin: "round" });
      context.globalCompositeOperation = ignores ? "source-over" : "destination-out";
      context.beginPath();
      if (shape === "box") {
        context.fillRect(left, top, right - left, bottom - top);
        continue;
      }
      context.lineWidth = width * canvas.width;
      context.arc(left, top, context.lineWidth / 2, 0, 2 * Math.PI);
      context.fill();
      context.beginPath();
      for (const [x, y] of pixels) context.lineTo(x, y);
      context.stroke();
    }
  }

  ignoredShare() {
    const { data } = this.#pixels();
    let ignored = 0;
    for (let at = 3; at < data.length; at += 4) ignored += data[at] >= HALF_OPAQUE;
    return (4 * ignored) / data.length;
  }

  // Pure black where it is ignored, and pure white elsewhere.
  toPng() {
    const pixels = this.#pixels();
    const { data, width, height } = pixels;
    for (let at = 0; at < data.length; at += 4) {
      data.fill(data[at + 3] >= HALF_OPAQUE ? 0 : 255, at, at + 3);
      data[at + 3] = 255;
    }
    const output = Object.assign(document.createElement("canvas"), { width, height });
    output.getContext("2d").putImageData(pixels, 0, 0);
    return new Promise((resolve) => output.toBlob(resolve, "image/png"));
  }

  #pixels() {
    return this.context.getImageData(0, 0, this.canvas.width, this.canvas.height);
  }

  #ignoredPartsOf(picture) {
    const { context, canvas } = this;
    context.imageSmoothingEnabled = false;
    context.drawImage(picture, 0, 0, canvas.width, canvas.height);
    const { data } = this.#pixels();
    context.fillStyle = COLOUR;
    context.fillRect(0, 0, canvas.width, canvas.height);
    const parts = this.#pixels();
    for (let at = 0; at < data.length; at += 4) {
      if (Math.max(data[at], data[at + 1], data[at + 2]) > BLACK_MAX) parts.data[at + 3] = 0;
    }
    return parts;
  }
}
