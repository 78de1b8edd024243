"""What --resume takes."""

import itertools

from hpcrun.planning import resume


def test_resume_words_in_any_order_and_case():
    for source, (policy, meant) in itertools.product(resume.SOURCES, resume.POLICIES.items()):
        assert resume.parse(f"{source}+{policy}") == resume.Resume(source, **meant)
        assert resume.parse(f"{policy.lower()} + {source.title()}") == resume.Resume(
            source, **meant
        )
