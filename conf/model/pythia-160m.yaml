id: EleutherAI/pythia-160m
