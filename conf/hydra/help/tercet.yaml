app_name: tercet
header: ""
footer: ""
template: |
  Train a Transformer. Choose among the groups below with GROUP=CHOICE, and change a setting with KEY=VALUE.

    tercet train arch=enc_dec task=translation           the demo: English to Korean
    tercet train task=lm data=files data.train=my.txt    your own text
    tercet train -m pe=sinusoidal,learned seed=1,2,3     a sweep, and its report
    tercet train sweep=pe data=multi30k                  a ready study
    tercet train --from outputs/RUN seed=2               a run's config again, with changes
    tercet prepare ...                                   the same overrides, without training

  == Groups ==
  $APP_CONFIG_GROUPS
  == Settings ==
  $CONFIG
  --cfg job prints the settings alone, and --hydra-help lists Hydra's options.
