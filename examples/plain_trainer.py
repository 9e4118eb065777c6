"""Train and test the adaptive head on few-shot episodes, under a plain Lightning Trainer."""

from lightning import Trainer

import hypmetric

# The pixels of scikit-learn's digits need no download. For photos, try "resnet18.a1_in1k" on "cifar_fs".
task = hypmetric.EpisodicTask(encoder="identity", size=8, lr=3e-3)
data = hypmetric.EpisodicData("digits", ways=5, shots=1, queries=5, val_episodes=100, test_episodes=200)

trainer = Trainer(max_epochs=2)
trainer.fit(task, datamodule=data)
(metrics,) = trainer.test(task, datamodule=data)
print(f"{metrics['test/accuracy']:.1f}%, {metrics['test/gain']:+.1f} points over the best control")

trainer.save_checkpoint("head.ckpt")
restored = hypmetric.EpisodicTask.load_from_checkpoint("head.ckpt")
