"""`select` inside a host that has chosen a joblib backend."""

from .process import run


def test_select_works_under_every_backend(tmp_path):
    code = """
        import distributed, fastem, joblib
        def criteria():
            # A local cluster sets OMP_NUM_THREADS, which n_jobs overrides.
            model = fastem.GaussianMixture(random_state=0, n_jobs=os.cpu_count())
            return fastem.select(model, X[:1500], n_components=[1, 2]).table_.bic.tolist()
        expected = criteria()
        with distributed.Client(host="127.0.0.1", dashboard_address=None, n_workers=1):
            for backend in "loky", "threading", "multiprocessing", "sequential", "dask":
                with joblib.parallel_backend(backend):
                    print(criteria() == expected)
    """
    assert run(tmp_path, code).split() == ["True"] * 5
