id: EleutherAI/pythia-1b
