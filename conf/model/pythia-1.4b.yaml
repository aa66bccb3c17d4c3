id: EleutherAI/pythia-1.4b
