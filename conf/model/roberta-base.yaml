id: FacebookAI/roberta-base
