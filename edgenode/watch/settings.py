"""What to watch and whom to tell: one [[watch]] table of node.toml, or the flags of `edgenode watch`."""

from dataclasses import dataclass, field

from edgenode import limits
from edgenode.errors import SettingsError
from edgenode.watch.addresses import Url, is_url, parse_url


@dataclass(frozen=True)
class WatchSettings:
    # A URL, a video file, a camera device or a folder. Like the other two URLs, it may hold a password.
    source: str = field(repr=False)
    alert_on: tuple[str, ...]
    name: str | None = None
    webhook: str | None = field(default=None, repr=False)
    mqtt: str | None = field(default=None, repr=False)
    home_assistant: bool = True
    every_s: float = 1.0
    # An event starts when `hits` of the last `window` frames reach `threshold`,
    # and ends when `window` frames in a row are below `release`.
    hits: int = 3
    window: int = 5
    threshold: float = 0.5
    release: float | None = None
    cooldown_s: float = 60.0
    # Rows of tiles to look at beside the whole frame, for things that are small in it.
    tiles: int = 1
    # How long the cascade may take for a frame, and consensus for an alert.
    timeout_s: float = 5.0
    stall_s: float = 10.0
    frozen_s: float = 60.0

    def __post_init__(self) -> None:
        if not self.source:
            raise SettingsError("source is empty: give a URL, a video file, a camera device or a folder.")
        self.source_url(), self.webhook_url(), self.mqtt_url()
        if not 1 <= len(self.alert_on) <= limits.WATCH_LABELS_MAX:
            raise SettingsError(f"alert_on names 1 to {limits.WATCH_LABELS_MAX} classes.")
        if self.name is not None and not (
            self.name.isprintable() and 0 < len(self.name) <= limits.WATCH_NAME_MAX_CHARACTERS
        ):
            raise SettingsError(f"name has 1 to {limits.WATCH_NAME_MAX_CHARACTERS} printable characters.")
        ranges = {
            "every_s": (limits.WATCH_EVERY_MIN_S, limits.WATCH_PERIOD_MAX_S),
            "window": (1, limits.WINDOW_MAX_FRAMES),
            "hits": (1, self.window),
            "threshold": (0.01, 1),
            "release": (0.001, self.threshold),
            "cooldown_s": (0, limits.WATCH_PERIOD_MAX_S),
            "tiles": (1, limits.TILE_ROWS_MAX),
            "timeout_s": (0.1, 600),
            "stall_s": (1, 600),
            "frozen_s": (1, limits.WATCH_PERIOD_MAX_S),
        }
        for key, (least, most) in ranges.items():
            value = getattr(self, key)
            if value is not None and not least <= value <= most:
                bound = {"hits": " (the window)", "release": " (the threshold)"}.get(key, "")
                raise SettingsError(f"{key} is from {least:g} to {most:g}{bound}, not {value:g}.")

    def source_url(self) -> Url | None:
        schemes = ("rtsp", "rtsps", "http", "https")
        return parse_url(self.source, "source", schemes) if is_url(self.source) else None

    def webhook_url(self) -> Url | None:
        return None if self.webhook is None else parse_url(self.webhook, "webhook", ("http", "https"))

    def mqtt_url(self) -> Url | None:
        return None if self.mqtt is None else parse_url(self.mqtt, "mqtt", ("mqtt", "mqtts"))
