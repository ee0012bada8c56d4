# Your own text: data.train=PATH, and if you have them data.val and data.test. See docs/data.md.
name: files
