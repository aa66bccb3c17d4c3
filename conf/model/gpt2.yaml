id: openai-community/gpt2
