id: openai-community/gpt2-medium
