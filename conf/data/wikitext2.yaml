# 2 million words of Wikipedia articles (Merity et al., 2016).
name: wikitext2
overlap: keep
batch_tokens: 4096
