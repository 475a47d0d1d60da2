"""What a scan can tell only from many images: their range of values, and which way up their boxes were drawn."""

from collections import Counter, defaultdict
from dataclasses import replace

from loaderkit.dataset.index import Sample
from loaderkit.dataset.manifest import Target
from loaderkit.dataset.source import Source
from loaderkit.errors import some_of
from loaderkit.media.checked import Content
from loaderkit.media.image.conversion import Turn
from loaderkit.media.image.depth import Levels
from loaderkit.media.image.targets import fitted
from loaderkit.media.medium import Oddities

OFTEN = 0.2  # warn if more than this fraction of the boxes lies far outside its image
MOST_BLANK_NAMED = 20


class ImageOddities(Oddities):
    def __init__(self) -> None:
        self._ranges = defaultdict[str, set[tuple[float, float]]](set)  # that each kind of pixel was scaled from
        self._flattened: list[str] = []
        self._clipped: list[str] = []
        self._turned = defaultdict[Turn, list[str]](list)  # images that have both boxes and an EXIF rotation
        self._boxes = 0
        self._boxes_outside = 0

    def note(self, sample: Sample, content: Content, tally: Counter[str]) -> Target:
        if content.depth:
            self._ranges[content.depth.kind].add(content.depth.scaled_from)
            if content.depth.clipped:
                self._clipped.append(sample.name)
        if content.flattened:
            self._flattened.append(sample.name)
        if "boxes" not in sample.target:
            return sample.target
        target, outside = fitted(sample.target, content.size, tally)
        self._boxes += len(sample.target["boxes"])
        self._boxes_outside += outside
        if content.turn and sample.target["boxes"]:
            self._turned[content.turn].append(sample.name)
        return target

    def levels(self) -> Levels:
        levels = {}
        for kind, ranges in self._ranges.items():
            blacks, whites = zip(*ranges, strict=True)
            levels[kind] = [min(blacks), max(whites)]
        return levels

    def settled(self, source: Source) -> Source:
        if any(len(ranges) > 1 for ranges in self._ranges.values()):
            source = replace(source, levels=self.levels() | source.levels)
        # Only some images' annotated sizes reveal whether the boxes ignore the EXIF rotation. If all of those ignore
        # it, assume that the other images' boxes do too.
        if self._turned.keys() == {Turn.ASSUMED_UPRIGHT, Turn.SHOWN_AS_STORED}:
            source = replace(source, own=source.own | {"exif": "ignore"})
        return source

    def warnings(self) -> list[str]:
        return self._warnings_on_levels() + self._warnings_on_boxes()

    def _warnings_on_levels(self) -> list[str]:
        levels = self.levels()
        warnings = [
            f"{kind} images are scaled to 8 bits, with {black:.10g} as black and {white:.10g} as white"
            for kind, (black, white) in levels.items()
        ]
        hint = "; `levels` sets the values of black and white" if levels else ""
        if self._flattened:
            names = some_of(self._flattened, MOST_BLANK_NAMED)
            warnings.append(f"these come out blank, though they are not: {names}{hint}")
        if self._clipped:
            names = some_of(self._clipped)
            warnings.append(f"these have values beyond black or white, which are clipped: {names}{hint}")
        return warnings

    def _warnings_on_boxes(self) -> list[str]:
        warnings = []
        assumed = self._turned.get(Turn.ASSUMED_UPRIGHT)
        if assumed:
            warnings.append(
                f"nothing shows which way up the boxes of these EXIF-rotated images were drawn: {some_of(assumed)}; "
                "they are taken to be for the upright picture, unless `exif` is `ignore`"
            )
        as_stored = self._turned.get(Turn.SHOWN_AS_STORED, []) + self._turned.get(Turn.TOLD_AS_STORED, [])
        if as_stored:
            warnings.append(
                f"the EXIF tag of {some_of(as_stored)} is ignored, as the boxes are taken to be for the pixels as "
                "stored; set `exif` to `obey` if they were drawn on the upright picture"
            )
        if self._boxes_outside > OFTEN * self._boxes:
            warnings.append(
                f"{self._boxes_outside:,} of {self._boxes:,} boxes reach well past their image, and are clipped; "
                "they may be in another format, or for images of another size"
            )
        return warnings
