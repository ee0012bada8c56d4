# Rare and new entities in English social media (Derczynski et al., 2017).
name: wnut17
overlap: keep
batch_tokens: 512
