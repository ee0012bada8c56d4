# That of the model that init names. A run with init has it anyway.
name: pretrained
