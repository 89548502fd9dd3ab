"""Another library's sparse factorisation, to measure the package's own against."""

import cvxopt
import numpy as np
from cvxopt import cholmod


class Cholmod:
    """SuiteSparse's supernodal factorisation, as CVXOPT ships it. It is analysed once."""

    width = 1000

    def __init__(self, summands, problem, budget):
        i, j, coefficients = summands.collected(np.arange(problem.size))
        order = np.lexsort((i, j))
        order = order[i[order] < problem.size]
        self.coefficients, cholmod.options["supernodal"] = coefficients[order], 2
        self.matrix = cvxopt.spmatrix(1.0, i[order].tolist(), j[order].tolist())
        self.factor = cholmod.symbolic(self.matrix)

    def factorise(self, basis):
        log_dets = []
        for entries in (self.coefficients @ basis).T:
            self.matrix.V = cvxopt.matrix(entries.copy())
            cholmod.numeric(self.matrix, self.factor)
            log_dets.append(2 * np.log(cholmod.diag(self.factor)).sum())
        return [np.array(log_dets)]
