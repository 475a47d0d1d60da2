"""python with_monai.py EPOCHS [threads]. MONAI's segmentation tutorial, on its own generated volumes."""

import sys

import monai
import nibabel
import numpy as np
import torch
from monai import transforms as T
from monai.data import DataLoader, Dataset, ThreadDataLoader, create_test_image_3d

monai.utils.set_determinism(0)
files = []
for number in range(40):
    volumes = create_test_image_3d(48, 48, 48, rad_max=12, num_seg_classes=1, channel_dim=-1)
    files.append({"img": f"img{number}.nii.gz", "seg": f"seg{number}.nii.gz"})
    for volume, name in zip(volumes, files[-1].values(), strict=True):
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), name)

keys = ["img", "seg"]
fixed = [T.LoadImaged(keys), T.EnsureChannelFirstd(keys), T.ScaleIntensityd("img")]
random = [T.RandCropByPosNegLabeld(keys, "seg", [16, 16, 16], num_samples=2), T.RandRotate90d(keys, prob=0.5)]
check = monai.utils.first(DataLoader(Dataset(files[:32], T.Compose(fixed + random)), batch_size=2))
options = {"num_workers": 2, "use_thread_workers": True} if "threads" in sys.argv else {}
training = ThreadDataLoader(Dataset(files[:32], T.Compose(fixed + random)), batch_size=2, shuffle=True, **options)
validation = DataLoader(Dataset(files[32:], T.Compose(fixed)), batch_size=1, num_workers=2)
model = torch.nn.Conv3d(1, 1, 1)
dice = monai.losses.DiceLoss(sigmoid=True)
for _ in range(int(sys.argv[1])):
    for batch in training:
        loss = dice(model(batch["img"]), batch["seg"])
        loss.backward()
    print(f"loss {loss.item().hex()}")
    with torch.no_grad():
        for batch in validation:
            model(batch["img"])
