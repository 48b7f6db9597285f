model_list:
  - model_name: chat
    litellm_params:
      model: openai/m
      api_base: os.environ/STAND_IN_URL
      api_key: os.environ/FIRST_KEY
      weight: 3
      input_cost_per_token: 1e-6
      output_cost_per_token: 0.000002
  - model_name: chat
    litellm_params:
      model: openai/m
      api_base: os.environ/STAND_IN_URL
      api_key: made-up-second
      weight: 1
      temperature: 0.2
  - model_name: "qwen:8b"
    litellm_params:
      model: hosted_vllm/org/other
      api_base: os.environ/STAND_IN_URL
    model_info:
      max_input_tokens: 32768
  - model_name: claude
    litellm_params:
      model: bedrock/anthropic.claude-v2
      aws_secret_access_key: made-up-aws
  - model_name: "groq/*"
    litellm_params:
      model: "groq/*"
      litellm_credential_name: groq
credential_list:
  - credential_name: groq
    credential_values:
      api_key: made-up-groq
router_settings:
  fallbacks: [{"chat": ["claude", "qwen:8b"]}]
  model_group_alias: {"gpt-4": "chat"}
  redis_password: made-up-redis
litellm_settings:
  max_budget: 50
  budget_duration: 30d
general_settings:
  master_key: sk-made-up-master-key
