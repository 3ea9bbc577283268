"""A PyTorch classifier of handwritten digits, with its own dataset and transform.

python examples/torch_digits.py [FOLDER]

The digits are Alpaydin and Kaynak's, from scikit-learn.
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torchvision import datasets, transforms

import kleor_dist as kd

folder = Path(sys.argv[1] if sys.argv[1:] else "pytorch-example")

# What you would have already: folders of images, a transform, and a trained model.
digits = load_digits()
for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
    path = folder / ("test" if number < 20 else "train") / f"{digit}" / f"{number}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((15 * pixels).astype("uint8")).save(path)
transform = transforms.Compose([transforms.Grayscale(), transforms.ToTensor()])
torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
optimiser = torch.optim.Adam(model.parameters(), 0.02)
train = datasets.ImageFolder(folder / "train", transform)
for images, labels in torch.utils.data.DataLoader(train, 16, shuffle=True):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimiser.step()

projection = kd.LatentSpaceProjection(model, "penultimate", transform=transform)
index = kd.build_index(folder / "train", folder / "cases.zarr", projection=projection)
result = index.explain(folder / "test")
result.save_report(folder / "report.html")
print(result.to_frame()[["query_id", "target", "id", "nun_id"]].head())
