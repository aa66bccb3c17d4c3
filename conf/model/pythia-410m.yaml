id: EleutherAI/pythia-410m
