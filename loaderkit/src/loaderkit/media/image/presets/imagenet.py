"""The training transform of torchvision's ImageNet tutorials."""

from torchvision import transforms

from loaderkit.dataset.manifest import Dataset

TASKS = ("classification",)


def build(dataset: Dataset) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(dataset.size),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(dataset.mean, dataset.std),
        ]
    )
