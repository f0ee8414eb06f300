"""One training step of a small convolutional network. None of its kernels has anything to move."""

import torch
from torch import nn

torch.manual_seed(1)
layers = [nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(64, 64, 3)]
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)).cuda()
loss = nn.functional.cross_entropy(model(torch.randn(32, 3, 64, 64).cuda()), torch.randint(10, (32,)).cuda())
loss.backward()
# Importing torch.optim's compiler would take longer than all the rest, and so hide what cbank adds.
with torch.no_grad():
    for parameter in model.parameters():
        parameter -= 0.1 * parameter.grad
print(f"CHECKSUM {loss.item():.4f}")
