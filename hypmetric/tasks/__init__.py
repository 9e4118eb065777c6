"""The LightningModules that train a head: on few-shot episodes, or for classification."""
