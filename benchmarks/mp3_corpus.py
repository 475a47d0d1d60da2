"""Writes MP3s in Common Voice's format for media.py: ./run python benchmarks/mp3_corpus.py RECORDINGS FOLDER

RECORDINGS is a folder of class folders of short WAV files. Each MP3 joins some of one class, and has 48 kHz, 64 kbit/s
and no stated length. It needs the program `ffmpeg`.
"""

import argparse
import random
import subprocess
from pathlib import Path

FORMAT = ["-ar", "48000", "-ac", "1", "-b:a", "64k", "-write_xing", "0"]
FEWEST_PARTS = 5
MOST_PARTS = 18


def write_mp3(parts: list[Path], mp3: Path) -> None:
    command = ["ffmpeg", "-nostdin", "-loglevel", "error"]
    for part in parts:
        command += ["-i", str(part.resolve())]
    command += ["-filter_complex", f"concat=n={len(parts)}:v=0:a=1", *FORMAT, str(mp3.resolve())]
    mp3.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(command, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--per-class", type=int, default=24, help="default: 24")
    arguments = parser.parse_args()
    classes = sorted({file.parent for file in arguments.recordings.glob("*/*.wav")})
    if not classes:
        parser.error(f"{arguments.recordings} has no class folder with WAV files")
    generator = random.Random(0)
    for class_folder in classes:
        recordings = sorted(class_folder.glob("*.wav"))
        for number in range(arguments.per_class):
            parts = generator.choices(recordings, k=generator.randint(FEWEST_PARTS, MOST_PARTS))
            write_mp3(parts, arguments.folder / class_folder.name / f"{number}.mp3")
    print(f"{len(classes) * arguments.per_class} MP3s")


if __name__ == "__main__":
    main()
