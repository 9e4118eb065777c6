"""Reading an experiment's settings from its configs, its checkpoint and its flags, with LightningCLI."""
