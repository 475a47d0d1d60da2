import sys

import torch
from load_data import make_loader
from torchvision.models import resnet18

if __name__ == "__main__":
    if launched := torch.distributed.is_torchelastic_launched():  # by torchrun: each gets a share of both loaders
        torch.distributed.init_process_group()
    train, validation = make_loader(), make_loader(sys.argv[1], train=False)
    net = resnet18(num_classes=len(train.classes)).to(train.device)
    model = torch.nn.parallel.DistributedDataParallel(net) if launched else net
    optimiser = torch.optim.AdamW(model.parameters())
    for epoch in range(3):
        for images, labels in train(epoch):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model.train()(images), labels).backward()
            optimiser.step()
        right = torch.cat([net.eval()(images).argmax(1) == labels for images, labels in validation])
        print(f"epoch {epoch + 1}: {right.sum()} of {len(right)} right")
