selfknow.Answer: [text, p_correct, decision, certified, caveat, reason, sentences, finish_reason,
  thought_cut_off, source, escalation_error]
selfknow.SelfKnow: ['ask(self, question, *, task=None, choices=None, context=None, **options)', 'stream(self,
    question, *, task=None, choices=None, context=None, **options)', 'score(self, question, answer=None,
    *, task=None, choices=None, context=None)', 'check(self, question, response=None, *, task=None,
    choices=None, context=None)', 'p_answerable(self, question, *, choices=None, context=None)']
selfknow.SelfKnowError: []
selfknow.Sentence: [text, confidence, start, end, p_correct]
selfknow.Step: [text, p_correct, answer, sentences, reasoning, logprobs]
selfknow.calibrate: a command
selfknow.evaluate: a command
selfknow.export: a command
selfknow.fit: a command
selfknow.fok: module
selfknow.generate: a command
selfknow.grade: a command
selfknow.load: (model=None, *, device=None, dtype=None, batch_size=None, revision=None, attn_implementation=None,
  escalate_to=None, escalate_endpoint=None, **kwargs)
selfknow.load_model: (path=None, *, new_head=False, **kwargs)
selfknow.push: a command
selfknow.rlmf: module
selfknow.score: a command
selfknow.fok.evaluate: a command
selfknow.fok.fgpo: a command
selfknow.fok.kd_ft: a command
selfknow.fok.op_sft: a command
selfknow.fok.run: a command
selfknow.rlmf.evaluate: a command
selfknow.rlmf.grpo: a command
selfknow.rlmf.hedge: a command
selfknow.rlmf.run: a command
selfknow.rlmf.select: a command
selfknow.rlmf.sft: a command
selfknow.gnosis.SYSTEM_PROMPTS: dict
selfknow.gnosis.build_chat_prompt: (tokenizer, question, system_prompt=None)
selfknow.gnosis.correctness_prob: (model, tokenizer, text, device, *, max_len_for_scoring=None)
selfknow.gnosis.generate_with_hf: (model, tokenizer, prompt, device, *, max_new_tokens, temperature=0.6,
  top_p=0.95)
selfknow.gnosis.generate_with_vllm: (llm, prompt, sampling_params)
selfknow.gnosis.has_correctness_head: (model)
selfknow.gnosis.make_vllm_llm: (model_id, *, engine_kwargs)
selfknow.gnosis.make_vllm_sampling_params: (*, temperature=0.6, top_p=0.95, max_tokens)
selfknow.kernels.PooledAttention: [maps, row_stats]
selfknow.kernels.pool_attention: (q, k, grid, scale=None, lengths=None, prompt_lengths=None, sliding_window=None,
  sinks=None, backend='auto', softcap=None)
model: ['score(self, input_ids, attention_mask=None, response_mask=None, token_type_ids=None, tokenizer=None)',
  'signals(self, input_ids, attention_mask=None, response_mask=None, layers=None, grid=None)', 'p_answerable(self,
    tokenizer, question, choices=None, context=None)', 'build_prompt(self, tokenizer, question, task=None,
    choices=None, context=None)']
model.signals(): [spec, rows, lengths, hidden_states, row_stats, token_confidence, last_hidden, maps,
  token_sources, sentences]
selfknow ask: [answer_tokens, attn_implementation, batch_size=64, best_of=1, choices, context, context_file,
  device, dtype auto float32 bfloat16 float16, escalate_endpoint, escalate_to, hedge=False, hedge_endpoint,
  hedge_map, hedge_mode whole sentence polish, hedge_model, hedge_style, max_new_tokens, model, revision,
  seed=0, select=score score vote, sentences=False, stop_below, sure_at, system_prompt, task trivia
    math choice, tasks, temperature, thinking, threshold, top_k, top_p, --config, --help, --json,
  question]
selfknow generate: [answer_tokens, attn_implementation, batch_size=64, columns, concurrency=16, data,
  device, dtype auto float32 bfloat16 float16, encoding, endpoint, endpoint_model, engine=transformers
    transformers vllm, grader, judge, judge_endpoint, limit, max_new_tokens, model, out, regrade=False,
  revision, samples=1, seed=0, settle, system_prompt, task trivia math choice, tasks, temperature,
  thinking, thinking_share=0.0, top_k, top_p, vary=0.0, vllm_args, work_dir, --config, --help]
selfknow grade: [columns, concurrency=16, data, encoding, grader, judge, judge_endpoint, limit, out,
  regrade=False, seed=0, settle, task trivia math choice, work_dir, --config, --help]
selfknow train: [agreement=auto, agreement_endpoint, answer_tokens, attn_implementation, average=False,
  batch_size=64, cache=head head all none, calibration_share=0.15, certify_share=0.0, columns, concurrency=16,
  confidence=0.95, data, data_name, device, dtype auto float32 bfloat16 float16, encoding, endpoint,
  endpoint_model, engine=transformers transformers vllm, epochs, gold_share=0.0, grader, gradient_accumulation_steps=1,
  head=selfknow selfknow gnosis gnosis-hidden, head_settings, judge, judge_endpoint, labels gold judge
    reference consistency, learning_rate, limit, max_error, max_new_tokens, model, nli_model=facebook/bart-large-mnli,
  out, rebalance=none none downsample upsample, reference_endpoint, reference_model, references=5,
  regrade=False, revision, round_head=False, samples=1, seed=0, settle, system_prompt, task trivia
    math choice, tasks, temperature, thinking, thinking_share=0.0, top_k, top_p, train_batch_size,
  unfamiliar, vary=0.0, vllm_args, work_dir, --config, --help]
selfknow score: [attn_implementation, batch_size=64, columns, data, device, dtype auto float32 bfloat16
    float16, encoding, limit, model, out, revision, seed=0, sentences=False, task trivia math choice,
  work_dir, --config, --help]
selfknow evaluate: [answer_tokens, attn_implementation, baseline_samples=10, baselines, batch_size=64,
  columns, concurrency=16, data, device, dtype auto float32 bfloat16 float16, encoding, endpoint,
  endpoint_model, engine=transformers transformers vllm, escalation_data, fit_data, grader, judge,
  judge_baseline, judge_baseline_endpoint, judge_endpoint, limit, max_new_tokens, model, nli_model=facebook/bart-large-mnli,
  out, regrade=False, revision, reward_model, samples=1, seed=0, sentences=False, settle, system_prompt,
  task trivia math choice, tasks, temperature, thinking, thinking_share=0.0, top_k, top_p, vary=0.0,
  vllm_args, work_dir, --config, --help]
selfknow calibrate: [adapt=False, answer_tokens, attn_implementation, average=False, batch_size=64,
  columns, concurrency=16, confidence=0.95, data, device, dtype auto float32 bfloat16 float16, encoding,
  endpoint, endpoint_model, engine=transformers transformers vllm, grader, judge, judge_endpoint,
  limit, max_error, max_new_tokens, model, out, regrade=False, revision, rows=300, samples=1, seed=0,
  settle, system_prompt, task trivia math choice, tasks, temperature, thinking, thinking_share=0.0,
  to_label, top_k, top_p, vary=0.0, vllm_args, work_dir, --config, --help]
selfknow serve: [abstain_message=I am not sure enough to answer that., api_key, attn_implementation,
  batch_size=64, cache_gb, chunk_tokens, device, drain_seconds=25.0, dtype auto float32 bfloat16 float16,
  engine=transformers transformers vllm, escalate_endpoint, escalate_to, host=127.0.0.1, max_queue=256,
  model, on_abstain=keep keep hedge withhold, port=8000, revision, stop_below, threshold, vllm_args,
  --config, --help]
selfknow export: [light=False, metrics, model, out, revision, --config, --help]
selfknow push: [light=False, metrics, model, out, private=False, revision, --config, --help]
selfknow fok run: [attn_implementation, auxiliary, auxiliary_limit, baseline_samples=10, baselines,
  batch_size=64, columns, concurrency=16, corrector, corrector_endpoint, data, data_name, device,
  dtype auto float32 bfloat16 float16, elical, encoding, fgpo, grader, head_data, held_out, held_out_limit,
  judge, judge_endpoint, kd_ft, limit, max_error, max_length, max_new_tokens, max_steps, model, nli_model=facebook/bart-large-mnli,
  op_sft, out, probe=True, reason_judge, reason_judge_endpoint, retention, retention_limit, revision,
  sampled_limit, samples, save_seconds=300.0, seed=0, states, system_prompt, task trivia math choice,
  tasks, temperature, thinking, top_k, top_p, warm_up, work_dir, --config, --help]
selfknow fok op-sft: [attn_implementation, auxiliary, auxiliary_limit, batch_size=64, columns, concurrency=16,
  corrector, corrector_endpoint, data, data_name, device, dtype auto float32 bfloat16 float16, encoding,
  fgpo, grader, judge, judge_endpoint, kd_ft, limit, max_length, max_new_tokens, max_steps, model,
  op_sft, out, probe=True, revision, samples, save_seconds=300.0, seed=0, states, system_prompt, task
    trivia math choice, tasks, temperature, thinking, top_k, top_p, warm_up, work_dir, --config, --help]
selfknow fok kd-ft: [attn_implementation, auxiliary, auxiliary_limit, batch_size=64, columns, concurrency=16,
  data, data_name, device, dtype auto float32 bfloat16 float16, encoding, fgpo, grader, judge, judge_endpoint,
  kd_ft, limit, max_length, max_new_tokens, max_steps, model, op_sft, out, probe=True, revision, samples,
  save_seconds=300.0, seed=0, states, system_prompt, task trivia math choice, tasks, temperature,
  thinking, top_k, top_p, warm_up, work_dir, --config, --help]
selfknow fok fgpo: [attn_implementation, auxiliary, auxiliary_limit, batch_size=64, columns, concurrency=16,
  data, data_name, device, dtype auto float32 bfloat16 float16, encoding, fgpo, grader, judge, judge_endpoint,
  kd_ft, limit, max_length, max_new_tokens, max_steps, model, op_sft, out, probe=True, reason_judge,
  reason_judge_endpoint, revision, samples, save_seconds=300.0, seed=0, states, system_prompt, task
    trivia math choice, tasks, temperature, thinking, top_k, top_p, warm_up, work_dir, --config, --help]
selfknow fok evaluate: [attn_implementation, auxiliary, auxiliary_limit, baseline_samples=10, baselines,
  batch_size=64, columns, concurrency=16, data, data_name, device, dtype auto float32 bfloat16 float16,
  elical, encoding, fgpo, grader, held_out, held_out_limit, judge, judge_endpoint, kd_ft, limit, max_length,
  max_new_tokens, max_steps, model, nli_model=facebook/bart-large-mnli, op_sft, out, probe=True, retention,
  retention_limit, revision, sampled_limit, samples, save_seconds=300.0, seed=0, states, system_prompt,
  task trivia math choice, tasks, temperature, thinking, top_k, top_p, warm_up, work_dir, --config,
  --help]
selfknow rlmf run: [agreement=match, agreement_endpoint, attn_implementation, baselines, batch_size=64,
  columns, concurrency=16, data, data_name, device, dtype auto float32 bfloat16 float16, encoding,
  grader, grpo, held_out, held_out_limit, judge, judge_endpoint, keep, limit, max_length, max_new_tokens,
  max_steps, model, nli_model=facebook/bart-large-mnli, out, probe=True, rated_answers=1, rater, rater_endpoint,
  references, revision, save_seconds=300.0, seed=0, selection metacognitive active random, sft, sft_data,
  sft_limit, system_prompt, task trivia math choice, tasks, temperature, top_k, top_p, work_dir, --config,
  --help]
selfknow rlmf sft: [agreement=match, agreement_endpoint, attn_implementation, batch_size=64, columns,
  concurrency=16, data, data_name, device, dtype auto float32 bfloat16 float16, encoding, grader,
  grpo, judge, judge_endpoint, keep, limit, max_length, max_new_tokens, max_steps, model, nli_model=facebook/bart-large-mnli,
  out, probe=True, rated_answers=1, rater, rater_endpoint, references, revision, save_seconds=300.0,
  seed=0, selection metacognitive active random, sft, sft_data, sft_limit, system_prompt, task trivia
    math choice, tasks, temperature, top_k, top_p, work_dir, --config, --help]
selfknow rlmf select: [agreement=match, agreement_endpoint, attn_implementation, batch_size=64, columns,
  concurrency=16, data, data_name, device, dtype auto float32 bfloat16 float16, encoding, grader,
  grpo, judge, judge_endpoint, keep, limit, max_length, max_new_tokens, max_steps, model, nli_model=facebook/bart-large-mnli,
  out, probe=True, rated_answers=1, rater, rater_endpoint, references, revision, save_seconds=300.0,
  seed=0, selection metacognitive active random, sft, sft_data, sft_limit, system_prompt, task trivia
    math choice, tasks, temperature, top_k, top_p, work_dir, --config, --help]
selfknow rlmf grpo: [agreement=match, agreement_endpoint, attn_implementation, batch_size=64, columns,
  concurrency=16, data, data_name, device, dtype auto float32 bfloat16 float16, encoding, grader,
  grpo, judge, judge_endpoint, keep, limit, max_length, max_new_tokens, max_steps, model, nli_model=facebook/bart-large-mnli,
  out, probe=True, rated_answers=1, rater, rater_endpoint, references, revision, save_seconds=300.0,
  seed=0, selection metacognitive active random, sft, sft_data, sft_limit, system_prompt, task trivia
    math choice, tasks, temperature, top_k, top_p, work_dir, --config, --help]
selfknow rlmf evaluate: [agreement=match, agreement_endpoint, attn_implementation, baselines, batch_size=64,
  columns, concurrency=16, data, data_name, device, dtype auto float32 bfloat16 float16, encoding,
  grader, grpo, held_out, held_out_limit, judge, judge_endpoint, keep, limit, max_length, max_new_tokens,
  max_steps, model, nli_model=facebook/bart-large-mnli, out, probe=True, rated_answers=1, rater, rater_endpoint,
  references, revision, save_seconds=300.0, seed=0, selection metacognitive active random, sft, sft_data,
  sft_limit, system_prompt, task trivia math choice, tasks, temperature, top_k, top_p, work_dir, --config,
  --help]
selfknow rlmf hedge: [columns, data, encoding, hedge_endpoint, hedge_map, hedge_mode whole sentence
    polish, hedge_model, hedge_style, limit, out, seed=0, task trivia math choice, --config, --help]
keywords of LoadOptions: [attn_implementation, batch_size=64, device, dtype auto float32 bfloat16
    float16, escalate_endpoint, escalate_to, model, revision]
keywords of AnswerOptions: [answer_tokens, best_of=1, hedge=False, hedge_endpoint, hedge_map, hedge_mode
    whole sentence polish, hedge_model, hedge_style, max_new_tokens, seed=0, select=score score vote,
  sentences=False, stop_below, sure_at, system_prompt, tasks, temperature, thinking, threshold, top_k,
  top_p]
keywords of TaskSettings: [answer_tokens=0, examples, instruction=, max_new_tokens=512, min_p=0.0,
  prefill=, reply_format=plain, system_prompt, temperature=0.0, template_kwargs, top_k=0, top_p=1.0]
keys of op_sft: [alpha, anchor, anchor_weight, batch, depth, dropout, epochs, gradient_checkpointing,
  learning_rate, max_grad_norm, max_length, max_steps, micro_batch, rank, sample_tokens, schedule,
  supervise, warmup_share, weight_decay]
keys of kd_ft: [alpha, anchor, batch, depth, dropout, epochs, gradient_checkpointing, learning_rate,
  max_grad_norm, max_length, max_steps, micro_batch, rank, schedule, warmup_share, weight_decay]
keys of sft: [alpha, answer_weight, balance, batch, confidence_weight, depth, dropout, epochs, gradient_checkpointing,
  hold, learning_rate, length_instruction, max_grad_norm, max_length, max_steps, micro_batch, rank,
  responses, schedule, spread, validation_share, warmup_share, weight_decay]
keys of grpo: [accuracy_weight, alpha, batch, calibration_weight, credit, depth, dropout, epochs,
  faithfulness_weight, gradient_checkpointing, group, k, kl, learning_rate, max_grad_norm, max_length,
  max_new_tokens, max_sentences, max_steps, metacognitive, micro_batch, min_p, normalise_z, rank,
  scale_below_mean, schedule, soft_format_weight, strict_format_weight, temperature, top_k, top_p,
  use_vllm, validation_share, vllm_memory, warmup_share, weight_decay]
keys of warm_up: [alpha, batch, depth, dropout, epochs, gradient_checkpointing, learning_rate, max_grad_norm,
  max_length, max_steps, micro_batch, rank, schedule, warmup_share, weight_decay]
keys of fgpo: [alpha, batch, depth, dropout, epochs, gradient_checkpointing, group, kl, learning_rate,
  max_grad_norm, max_length, max_new_tokens, max_steps, micro_batch, min_p, rank, schedule, temperature,
  top_k, top_p, use_vllm, validation_share, vllm_memory, warmup_share, weight_decay]
keys of a data source: [columns, config, encoding, limit, path, shuffle, skip, split, task]
head_settings of selfknow: [attention_layers, by_sentence, detectors, familiarity_rank, hidden_layers,
  parameters, prefix_mix, probe_layer, question_marks]
head_settings of gnosis: [attention_width, grid, hidden_width, map_layers, positions]
baselines of evaluate: [chain_of_embedding, judge, lexical_consistency, logit_entropy, max_entropy,
  mean_entropy, mean_log_prob, mean_top_prob, min_log_prob, p_true, probe, reward, semantic_consistency,
  semantic_entropy, verbalised]
baselines of fok: [consis_lex, consis_sem, elical, n_prob, plain_sft, prob, sem_ent, verbal_0, verbal_10]
baselines of rlmf: [metafaith, plain_rl]
routes: [GET /, GET /health, GET /metrics, GET /v1/models, 'GET /v1/models/{wanted}', HEAD /, HEAD
    /health, POST /v1/chat/completions, POST /v1/score]
body of /v1/chat/completions: [best_of, choices, context, frequency_penalty, logit_bias, logprobs,
  max_completion_tokens, max_tokens, messages, n, parallel_tool_calls, presence_penalty, response_format,
  seed, select, sentences, stop, stop_below, stream, stream_options, sure_at, task, temperature, thinking,
  threshold, tool_choice, tools, top_k, top_logprobs, top_p]
body of /v1/score: [choices, context, messages, question, records, response, sentences, task]
fields of a choice: [caveat, certified, decision, escalation_error, finish_reason, logprobs, p_correct,
  reason, sentences, source, stop_reason, thought_cut_off]
