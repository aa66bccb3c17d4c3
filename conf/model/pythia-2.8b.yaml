id: EleutherAI/pythia-2.8b
