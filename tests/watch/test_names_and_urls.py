import pytest

from edgenode.errors import SettingsError
from edgenode.settings.watch import WatchSettings
from edgenode.text import slug


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://a:hunter/2@camera/x",
        "rtsp://a:12/hunter@camera",
        "rtsp://a:12?hunter=2@camera",
        "rtsp://a:x@hunter/2@camera",
        "rtsp://a.b:12#hunter@camera",
        "rtsp://a:hunter2",
        "ftp://a:hunter2@h",
        "http://h/hunter 2",
    ],
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(SettingsError, match=r"^source ") as refusal:
        WatchSettings(url, ("fire",))
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://camera/hunter@2x.jpg", "http://camera"),
        ("http://camera:81/snap?user=hunter@home.invalid", "http://camera:81"),
        ("rtsp://me@home.invalid:hunter2@192.168.1.9:554/live@2", "rtsp://192.168.1.9:554"),
        ("http://[::1]:81/hunter@2x.jpg", "http://[::1]:81"),
    ],
)
def test_an_at_sign_may_follow_the_host(url, shown):
    parsed = WatchSettings(url, ("fire",)).source_url()
    assert parsed.shown == shown and parsed.bare.endswith(url.rpartition("/")[2])


def test_slugs_are_plain_and_distinct():
    slugs = [slug(name) for name in ("a-b", "a/b", "a+b", "#", "../..", "火", "x" * 99, "x" * 98)]
    assert slugs[0] == "a-b" and len(set(slugs)) == len(slugs)
    assert all(each.isascii() and each.replace("-", "").isalnum() for each in slugs)
