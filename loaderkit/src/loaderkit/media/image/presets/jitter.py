"""The ImageNet transform with a usual ColorJitter, which also shifts the hue."""

from torchvision import transforms

from loaderkit.dataset.manifest import Dataset

TASKS = ("classification",)


def build(dataset: Dataset) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(dataset.size),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
            transforms.ToTensor(),
            transforms.Normalize(dataset.mean, dataset.std),
        ]
    )
