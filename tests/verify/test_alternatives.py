from archwheel.verify.alternatives import build_key, cuda_builds


def test_every_spelling_of_a_cuda_version_names_a_build_of_one_library():
    paths = [f"toy/libk_{each}.so" for each in ("cu13", "cu128", "cuda12.8", "cuda_11", "CUDA-130")]
    assert len(set(map(build_key, paths))) == 1
    assert cuda_builds([*paths, "toy/libk.so", "toy/libk_cu1300.so"]) == [paths]
