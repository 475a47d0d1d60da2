"""Albumentations pipelines as users write them."""

import albumentations as A
from albumentations.pytorch import ToTensorV2

labels = A.Compose([A.RandomResizedCrop((24, 24)), A.HorizontalFlip(), A.ColorJitter(), A.Normalize(), ToTensorV2()])
boxes = A.Compose(
    [A.RandomResizedCrop((32, 32), scale=(0.4, 1)), A.HorizontalFlip(), A.Normalize()],
    A.BboxParams("coco", label_fields=["classes"], min_visibility=0.3),
)
