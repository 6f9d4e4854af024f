"""Rectangles in a frame."""

from typing import NamedTuple


class Box(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def shared_area(self, other: "Box") -> int:
        across = min(self.right, other.right) - max(self.left, other.left)
        down = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(0, across) * max(0, down)

    def scaled(self, factor: int) -> "Box":
        return Box(*(edge * factor for edge in self))

    def reduced(self, factor: int) -> "Box":
        """The least box that covers this one, in a picture that is so many times smaller."""
        return Box(
            self.left // factor, self.top // factor, -(-self.right // factor), -(-self.bottom // factor)
        )

    def moved(self, across: int, down: int) -> "Box":
        return Box(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def grown(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def within(self, size: tuple[int, int]) -> "Box":
        """The part that lies in a frame of this size, and at least one pixel."""
        left, top = min(max(0, self.left), size[0] - 1), min(max(0, self.top), size[1] - 1)
        return Box(
            left, top, max(left + 1, min(self.right, size[0])), max(top + 1, min(self.bottom, size[1]))
        )

    def square(self, side: int, size: tuple[int, int]) -> "Box":
        """The square around this box's middle, moved and cut to lie in a frame of this size."""
        width, height = min(side, size[0]), min(side, size[1])
        left = min(max(0, (self.left + self.right - width) // 2), size[0] - width)
        top = min(max(0, (self.top + self.bottom - height) // 2), size[1] - height)
        return Box(left, top, left + width, top + height)
