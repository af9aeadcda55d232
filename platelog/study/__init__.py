"""Everything under STUDY/: participant directories, sheets and custom foods."""
