id: google-bert/bert-base-uncased
