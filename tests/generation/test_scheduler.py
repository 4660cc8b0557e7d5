from modelyard.core.generation import GenerationRequest
from modelyard.generation.contract import Occupant
from modelyard.generation.scheduler import Job, Scheduler


def jobs_of(*prompts):
    return [Job(Occupant(GenerationRequest(prompt), (0,)), None, None) for prompt in prompts]


def run_one(scheduler):
    [job] = scheduler.admit()
    scheduler.end(job)
    return job.occupant.request.prompt


def test_a_long_list_of_prompts_takes_turns_with_later_requests():
    scheduler = Scheduler(slots=1, prompt_tokens_per_turn=100)
    for prompts in ("abcd", "X", "YZ"):
        scheduler.add(jobs_of(*prompts))
    assert scheduler.counts() == (0, 7)
    assert "".join(run_one(scheduler) for _ in range(7)) == "aXYbZcd"
    assert scheduler.admit() == []
    assert scheduler.idle


def test_a_cancelled_submission_leaves_nothing_waiting():
    scheduler, jobs = Scheduler(slots=1, prompt_tokens_per_turn=100), jobs_of("a", "b")
    scheduler.add(jobs)
    for job in jobs:
        scheduler.end(job)
    assert scheduler.idle
