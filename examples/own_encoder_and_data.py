"""Classification with your own network and your own ``Dataset``."""

import torch
from lightning import Trainer
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import Dataset, random_split

import hypmetric


class Digits(Dataset[tuple[Image.Image, int]]):
    """Items are (PIL image, label), as torchvision's are. A tensor or a vector of features would do too."""

    def __init__(self) -> None:
        self.digits = load_digits()

    def __len__(self) -> int:
        return len(self.digits.target)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.fromarray((15 * self.digits.images[index]).astype("uint8")), int(self.digits.target[index])


class RandomFilters(nn.Module):
    """Normalised float images ``[B, 3, size, size]`` → features ``[B, n]``. hypmetric freezes it."""

    size = 8

    def __init__(self, filters: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, filters, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(images)
        return features


if __name__ == "__main__":
    torch.manual_seed(0)
    train, val, test = random_split(Digits(), [0.6, 0.2, 0.2])
    task = hypmetric.ClassificationTask(encoder=RandomFilters(), controls=["cosine", "logistic"])
    data = hypmetric.ClassificationData({"train": train, "val": val, "test": test}, batch_size=64)
    trainer = Trainer(max_epochs=3)
    trainer.fit(task, datamodule=data)
    (metrics,) = trainer.test(task, datamodule=data)
    print(f"{metrics['test/accuracy']:.1f}%, against {metrics['test/logistic']:.1f}% for logistic regression")
