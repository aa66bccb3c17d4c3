id: EleutherAI/pythia-12b
