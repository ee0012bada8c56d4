# A corpus that Hugging Face datasets loads: data.path is its name or folder, and data.subset its configuration.
name: datasets
