"""MP3s that state no length: counting their frames, and reading what a real encoder wrote as a real decoder does."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exports import run_outside
from loaderkit.errors import Unreadable
from loaderkit.media.audio import mp3
from workspace import PROBES, PYTHONPATH

# A header of MPEG-1 at 44.1 kHz, with the bytes of its frame: 32, 128 and 320 kb/s, and 128 kb/s with padding.
FRAME_BYTES = {b"\xff\xfb\x10\x00": 104, b"\xff\xfb\x90\x00": 417, b"\xff\xfb\xe0\x00": 1044, b"\xff\xfb\x92\x00": 418}
FRAMES = st.lists(
    st.sampled_from([(header + bytes(2) + header * 9).ljust(size, b"U") for header, size in FRAME_BYTES.items()]),
    min_size=3,
    max_size=12,
)
ID3V2 = b"ID3\x04\0\0\0\0\x01\x00" + b"\xff\xfb\x90\x00" * 32
ID3V1 = b"TAG" + bytes(125)


@given(FRAMES, st.sampled_from([b"", ID3V2, ID3V2 * 2 + bytes(9)]), st.integers(0, 103), st.sampled_from([b"", ID3V1]))
def test_the_whole_frames_between_the_tags_are_counted(frames, before, bytes_lost, after):
    sound = b"".join(frames)
    data = before + sound[: len(sound) - bytes_lost] + after
    whole = frames[:-1] if bytes_lost else frames
    found = mp3.find_frames(data)
    assert (found.total, found.is_regular, data[found.start : found.end]) == (len(whole), True, b"".join(whole))
    assert mp3.for_ffmpeg(data) == before + b"".join(whole)
    stated = mp3.for_libsndfile(data)
    assert mp3.is_gapless(stated)
    assert stated.endswith(b"".join(whole))


@given(FRAMES, st.data())
def test_damage_anywhere_is_survived(frames, drawn):
    data = ID3V2 + b"".join(frames)
    start = drawn.draw(st.integers(0, len(data)))
    end = drawn.draw(st.integers(start, len(data)))
    odd_bytes = st.sampled_from([b"ID3", b"\xff", b"\xff\xfb", b"Xing", b"APETAGEX", b"\0"]) | st.binary(max_size=5)
    damaged = data[:start] + b"".join(drawn.draw(st.lists(odd_bytes, max_size=8))) + data[end:]
    with suppress(Unreadable):
        assert damaged.startswith(mp3.for_ffmpeg(damaged))
        assert mp3.find_frames(mp3.for_libsndfile(damaged)) is None or mp3.find_frames(damaged).total == 0


@pytest.fixture(scope="module")
def outcomes(media_python, tmp_path_factory):
    process = run_outside(media_python, tmp_path_factory.mktemp("mp3s"), PROBES / "mp3s.py", PYTHONPATH=PYTHONPATH)
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout)


def assert_read_alike(outcome):
    """The scan, an export's listing, both recipes and the audit agree."""
    assert outcome["listed_alike"]
    assert max(map(abs, outcome["lengths_off"])) <= 1
    assert outcome["audit_frames_off"] == 0
    assert outcome["audit_error"] < 1e-3


RATES = (48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000)
INTACT = [f"{rate} {channels}" for rate in RATES for channels in (1, 2)]
INTACT += ["bare", "ID3v1", "cover", "APE", "APE and ID3v1", "joined", "zeros after"]
INTACT += ["stated", "stated, cover", "stated, APE"]
CUT_IN_A_FRAME = ["lacks its last byte", "lacks its end", "lacks its end, after a header", "lacks its end, ID3v1"]


@pytest.mark.slow
@pytest.mark.parametrize("bit_rate", ["CBR", "VBR"])
class TestRealFiles:
    @pytest.mark.parametrize("name", [*INTACT, *CUT_IN_A_FRAME, "lacks its end, in a header"])
    def test_it_is_read_as_it_is_and_as_ffmpeg_reads_it(self, outcomes, bit_rate, name):
        outcome = outcomes[f"{bit_rate} {name}"]
        assert outcome["converted"] == ""
        by_ffmpeg, decoded, in_manifest = outcome["frames"]
        assert decoded == in_manifest == by_ffmpeg - (1152 if name in CUT_IN_A_FRAME else 0)
        assert outcome["largest_error"] < 1e-4
        assert_read_alike(outcome)

    @pytest.mark.parametrize("name", ["has a gap", "lacks its start", "lyrics after", "joined, with a tag between"])
    def test_one_that_decoders_disagree_on_is_copied(self, outcomes, bit_rate, name):
        outcome = outcomes[f"{bit_rate} {name}"]
        assert outcome["converted"] == "MP3 with irregular frames"
        assert_read_alike(outcome)

    @pytest.mark.parametrize(
        ("name", "reason"),
        [
            ("stated, lacks its end", "cut off"),
            ("starts in a frame", "not recognised"),
            ("joined to mono", "midway"),
            ("joined to another rate", "midway"),
        ],
    )
    def test_one_that_would_lose_sound_is_unreadable(self, outcomes, bit_rate, name, reason):
        assert reason in outcomes[f"{bit_rate} {name}"]["unreadable"]


@pytest.mark.slow
def test_the_audit_does_not_rely_on_the_scans_length(outcomes):
    assert outcomes["guessed"] == {"CBR": [], "VBR": ["a waveform is not as long as the sound in its file"]}
