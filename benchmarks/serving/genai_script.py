"""OpenVINO GenAI in process. It runs in that library's own environment: python genai_script.py MODEL < JOB > RESULTS

Each workload is timed under each of the library's settings that could suit it, and the best one counts.
"""

import json
import sys
import time

import openvino_genai as genai


def run(pipeline, items: list, clients: int, drafts: int) -> dict:
    waiting, running, texts, tokens = list(enumerate(items))[::-1], {}, {}, 0
    tokenizer, started = pipeline.get_tokenizer(), time.perf_counter()
    while waiting or running:
        while waiting and len(running) < clients:
            at, (prompt, most) = waiting.pop()
            config = genai.GenerationConfig(max_new_tokens=most, apply_chat_template=False)
            config.set_eos_token_id(tokenizer.get_eos_token_id())
            if drafts:
                config.num_assistant_tokens, config.max_ngram_size = drafts, 3
            running[at] = pipeline.add_request(at, prompt, config)
        pipeline.step()
        for at, handle in list(running.items()):
            if handle.get_status() != genai.GenerationStatus.RUNNING:
                ids = running.pop(at).read_all()[0].generated_ids
                texts[at], tokens = tokenizer.decode(ids), tokens + len(ids)
    return {"seconds": time.perf_counter() - started, "tokens": tokens, "texts": [texts[at] for at in sorted(texts)]}


def main(model: str) -> None:
    job, best = json.load(sys.stdin), {}
    for settings in job["settings"]:
        scheduler, drafts = genai.SchedulerConfig(), settings.pop("drafts", 0)
        scheduler.enable_prefix_caching, scheduler.cache_size, scheduler.max_num_batched_tokens = True, 1, 512
        properties = settings | {"INFERENCE_NUM_THREADS": job["threads"]} | ({"prompt_lookup": True} if drafts else {})
        pipeline = genai.ContinuousBatchingPipeline(model, scheduler, "CPU", properties)
        run(pipeline, job["warm_up"], len(job["warm_up"]), drafts)
        for name, (items, clients) in job["workloads"].items():
            found = run(pipeline, items, clients, drafts) | {"settings": settings | {"drafts": drafts}}
            print(name, found["settings"], round(found["tokens"] / found["seconds"], 1), file=sys.stderr)
            best[name] = min(best.get(name, found), found, key=lambda each: each["seconds"] / each["tokens"])
        del pipeline
    print(json.dumps(best))


if __name__ == "__main__":
    main(sys.argv[1])
