"""Writes MP3s with FFmpeg's program into the working folder, and prints how each is scanned, decoded and audited."""

import json
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import soundfile
import soxr
from PIL import Image

from loaderbench.audits.base import Case
from loaderbench.audits.sound_files import read_sound
from loaderbench.audits.waveforms import COMPARED_S, Waveforms, difference
from loaderkit.dataset.manifest import Entry
from loaderkit.media.audio import sounds
from loaderkit.media.audio.padding import Recordings
from loaderkit.media.audio.presets.waveform import Plain, Tuned

FFMPEG = [str(Path(sys.executable).with_name("ffmpeg")), "-nostdin", "-loglevel", "quiet"]
# Noise and then a tone: a varying bit rate starts high, so a length that is guessed from the start is far too short.
SOUND = "aevalsrc='if(lt(t,0.3),random(0)/2-0.25,0.3*sin(2000*t*(1+t)))|0.2*sin(3100*t)':d=1.5:s=48000"
RATES = {"CBR": ["-b:a", "64k"], "VBR": ["-q:a", "4"]}
NO_LENGTH = ["-write_xing", "0"]
BARE = [*NO_LENGTH, "-id3v2_version", "0"]
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")


def ape_tag(value):
    item = struct.pack("<II", len(value), 0) + b"Title\0" + value
    header, footer = (
        struct.pack("<8sIIII8x", b"APETAGEX", 2000, len(item) + 32, 1, flags) for flags in (0xA0000000, 0x80000000)
    )
    return header + item + footer


def encode():
    """Writes all files that need only the encoder, with one call of it."""
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (400, 400, 3), "u1")).save("cover.jpg", quality=95)
    outputs = {}
    for name, bit_rate in RATES.items():
        for rate in (48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000):  # MPEG-1, 2 and 2.5
            for channels in (1, 2):
                outputs[f"{name} {rate} {channels}"] = [*bit_rate, "-ar", str(rate), "-ac", str(channels), *NO_LENGTH]
        outputs[f"{name} bare"] = [*bit_rate, *BARE]
        outputs[f"{name} ID3v1"] = [*bit_rate, *NO_LENGTH, "-write_id3v1", "1", "-metadata", "title=A title"]
        outputs[f"{name} cover"] = [*bit_rate, *NO_LENGTH, "-map", "1", "-c:v", "copy", "-id3v2_version", "3"]
        outputs[f"{name} stated"] = bit_rate
        outputs[f"{name} stated, cover"] = [*bit_rate, "-map", "1", "-c:v", "copy"]
    command = [*FFMPEG, "-f", "lavfi", "-i", SOUND, "-i", "cover.jpg"]
    for name, arguments in outputs.items():
        command += ["-map", "0", "-c:a", "libmp3lame", *arguments, f"{name}.mp3"]
    subprocess.run(command, check=True)


def alter():
    """Writes what taggers, broken downloads and careless programs make of those files."""
    for name in RATES:
        bare = Path(f"{name} bare.mp3").read_bytes()
        stated = Path(f"{name} stated.mp3").read_bytes()
        middle = len(bare) // 2
        second_half = bare.index(bare[:2], middle)
        altered = {
            "APE": bare + ape_tag(b"A title"),
            "APE and ID3v1": bare + ape_tag(Path("cover.jpg").read_bytes()[:20_000]) + ID3V1,
            "stated, APE": stated + ape_tag(b"A title" * 100),
            "joined": bare + bare,
            "zeros after": bare + bytes(700),
            "lacks its last byte": bare[:-1],
            "lacks its end": bare[: middle + 7],
            "lacks its end, in a header": bare[: second_half + 2],
            "lacks its end, after a header": bare[: second_half + 9],
            "lacks its end, ID3v1": bare[: second_half + 50] + ID3V1,
            "joined, with a tag between": bare + Path(f"{name} 48000 2.mp3").read_bytes(),
            "joined to mono": bare + Path(f"{name} 48000 1.mp3").read_bytes(),
            "joined to another rate": bare + Path(f"{name} 22050 2.mp3").read_bytes(),
            "lacks its start": bare[second_half:],
            "starts in a frame": bare[second_half + 9 :],
            "lyrics after": bare + b"LYRICSBEGIN" + b"la" * 150,
            "has a gap": bare[:middle] + bytes(333) + bare[middle:],
            "stated, lacks its end": stated[:middle],
        }
        for how, data in altered.items():
            Path(f"{name} {how}.mp3").write_bytes(data)


def decode_by_ffmpeg(files):
    """Writes each file's samples beside it."""
    command = list(FFMPEG)
    for file in files:
        command += ["-i", file.name]
    for number, file in enumerate(files):
        command += ["-map", f"{number}:a", "-f", "f32le", f"{file.stem}.raw"]
    subprocess.run(command, check=True)


def outcome(file):
    checked = sounds.Medium().check(str(file), None, None)
    if isinstance(checked, str):
        return {"unreadable": checked}
    data = checked.content.encoded or file.read_bytes()
    listed = sounds.Medium().check_header(str(file), None, None)
    delivered = {type(recipe).__name__: recipe(0, data, {"label": 0})["values"] for recipe in (Plain(), Tuned())}
    audited = read_sound(data, COMPARED_S)
    result = {
        "converted": checked.content.converted_from,
        "listed_alike": listed.facts == checked.facts,
        "lengths_off": [len(values) - checked.facts["length"] for values in delivered.values()],
        "audit_error": max(difference(values, audited) for values in delivered.values()),
        "audit_frames_off": round(audited.seconds * audited.rate) - checked.facts["frames"],
    }
    if not result["converted"]:
        expected = np.fromfile(f"{file.stem}.raw", "f4").reshape(-1, checked.facts["channels"]).mean(axis=1)
        samples, _ = sounds.decode(data)
        result["frames"] = [len(expected), len(samples), checked.facts["frames"]]
        result["largest_error"] = float(np.abs(expected[: len(samples)] - samples[: len(expected)]).max())
    return result


def faults_of_a_guessed_length(file):
    """Returns what the audit finds if the scan and a loader both stop where libsndfile guesses that the file ends."""
    channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    waveform = soxr.resample(channels.mean(axis=1), rate, 16_000)
    entry = Entry(0, file.name, True, "", 0, 0, {"label": 0, "length": len(waveform)})
    dataset = SimpleNamespace(read=lambda entry: file.read_bytes())
    audit = Waveforms(Case(dataset, [entry], expected={0}, batch_size=1, workers=0))
    audit.batch(Recordings([0], [waveform], [0]).padded())
    return [finding.message for finding in audit.faults]


encode()
alter()
files = sorted(Path().glob("*.mp3"))
decode_by_ffmpeg(files)
guessed = {name: faults_of_a_guessed_length(Path(f"{name} bare.mp3")) for name in RATES}
print(json.dumps({file.stem: outcome(file) for file in files} | {"guessed": guessed}))
