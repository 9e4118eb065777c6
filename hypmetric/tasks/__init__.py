"""The LightningModules: pretraining, episodic few-shot learning and classification."""
