id: EleutherAI/pythia-70m
