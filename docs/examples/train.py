import sys

import torch
from load_data import make_loader
from torchvision.models import resnet18

if __name__ == "__main__":
    distributed = torch.distributed.is_torchelastic_launched()  # by torchrun: each rank gets a share of both loaders
    if distributed:
        torch.distributed.init_process_group()
    train_loader = make_loader()
    val_loader = make_loader(sys.argv[1], train=False)
    net = resnet18(num_classes=len(train_loader.classes)).to(train_loader.device)
    model = torch.nn.parallel.DistributedDataParallel(net) if distributed else net
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(3):
        model.train()
        for images, labels in train_loader(epoch):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
        model.eval()
        right = torch.cat([net(images).argmax(1) == labels for images, labels in val_loader])
        print(f"epoch {epoch + 1}: {right.sum()} of {len(right)} right")
