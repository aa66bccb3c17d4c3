defaults:
  - default

app_name: effdim
template: |
  effdim: how many dimensions does a language model use, layer by layer?

    effdim                                        GPT-2 on the bundled prose
    effdim model.id=my/folder dataset.source=book.txt
    effdim -m model=gpt2,distilgpt2 threshold=0.95,0.99    a sweep, with a report
    effdim preset=corpus dataset.source=corpus.jsonl       the count for a paper
    effdim report FOLDER...                       compare stored runs
    effdim upload FOLDER...                       log stored runs to MLflow

  Groups (group=option):

  $APP_CONFIG_GROUPS
  Settings (key=value), described in docs/configuration.md:

  $CONFIG
  Use --hydra-help for Hydra's own flags.
