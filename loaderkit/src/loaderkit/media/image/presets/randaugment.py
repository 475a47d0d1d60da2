"""The ImageNet transform with RandAugment and RandomErasing, at torchvision's defaults."""

from torchvision import transforms

from loaderkit.dataset.manifest import Dataset

TASKS = ("classification",)


def build(dataset: Dataset) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(dataset.size),
            transforms.RandomHorizontalFlip(),
            transforms.RandAugment(),
            transforms.ToTensor(),
            transforms.Normalize(dataset.mean, dataset.std),
            transforms.RandomErasing(),
        ]
    )
