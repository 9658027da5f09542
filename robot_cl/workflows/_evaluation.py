from robot_cl.workflows.eval import Evaluation as Evaluation
