"""What only shows over many images: the range of their values, and which way up their boxes were drawn."""

from collections import defaultdict
from dataclasses import replace

from loaderkit.dataset.index import Sample, some_of
from loaderkit.dataset.manifest import Source
from loaderkit.media.image.depth import Levels
from loaderkit.media.image.images import Picture, Turn

OFTEN = 0.2  # of the boxes


class Oddities:
    def __init__(self) -> None:
        self.ranges = defaultdict[str, set[tuple[float, float]]](set)  # that each kind of pixel was scaled from
        self.flattened, self.clipped = list[str](), list[str]()
        self.turned = defaultdict[Turn, list[str]](list)  # images that have both boxes and an EXIF rotation
        self.boxes = self.outside = 0

    def note(self, name: str, picture: Picture) -> None:
        if depth := picture.depth:
            self.ranges[depth.kind].add(depth.scaled_from)
            self.clipped += [name] * depth.clipped
        self.flattened += [name] * picture.flattened

    def note_boxes(self, sample: Sample, picture: Picture, outside: int) -> None:
        self.boxes, self.outside = self.boxes + len(sample.target["boxes"]), self.outside + outside
        if picture.turn and sample.target["boxes"]:
            self.turned[picture.turn].append(sample.name)

    def levels(self) -> Levels:
        return {kind: [min(low for low, _ in own), max(high for _, high in own)] for kind, own in self.ranges.items()}

    def settled(self, source: Source) -> Source:
        """With one rule for all its images, where they have been treated by several."""
        if any(len(own) > 1 for own in self.ranges.values()):
            source = replace(source, levels=self.levels() | source.levels)
        if self.turned.keys() == {Turn.ASSUMED_UPRIGHT, Turn.SHOWN_AS_STORED}:
            source = replace(source, own=source.own | {"exif": "ignore"})
        return source

    def warnings(self) -> list[str]:
        levels, found = self.levels(), []
        for kind, (low, high) in levels.items():
            found.append(f"{kind} images are scaled to 8 bits, with {low:.10g} as black and {high:.10g} as white")
        hint = "; `levels` sets the values of black and white" * bool(levels)
        if self.flattened:
            found.append(f"these come out blank, though they are not: {some_of(self.flattened, 20)}{hint}")
        if self.clipped:
            found.append(f"these have values beyond black or white, which are clipped: {some_of(self.clipped)}{hint}")
        if names := self.turned.get(Turn.ASSUMED_UPRIGHT):
            found.append(
                f"nothing shows which way up the boxes of these EXIF-rotated images were drawn: {some_of(names)}; "
                "they are taken to be for the upright picture, unless `exif` is `ignore`"
            )
        if names := self.turned.get(Turn.SHOWN_AS_STORED, []) + self.turned.get(Turn.TOLD_AS_STORED, []):
            found.append(
                f"the EXIF tag of {some_of(names)} is ignored, as the boxes are taken to be for the pixels as stored; "
                "set `exif` to `obey` if they were drawn on the upright picture"
            )
        if self.outside > OFTEN * self.boxes:
            found.append(
                f"{self.outside:,} of {self.boxes:,} boxes reach well past their image, and are clipped; "
                "they may be in another format, or for images of another size"
            )
        return found
