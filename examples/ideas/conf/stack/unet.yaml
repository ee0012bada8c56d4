name: unet
_target_: unet.UNet
start: 1.0
