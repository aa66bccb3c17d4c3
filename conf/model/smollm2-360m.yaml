id: HuggingFaceTB/SmolLM2-360M
