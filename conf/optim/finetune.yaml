# AdamW for a model that has learnt already. It is the default wherever init names an imported model or another task.
name: finetune
lr: ${over:0.05,${model.d_model}}  # 6.5e-5 at BERT-base's width. Narrower models need more.
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.01
clip_norm: 1.0
schedule: linear
warmup: 0.1
