import os
import pathlib

login = pathlib.Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).read_text()
print("> logs go to", os.environ["AWS_REGION"], "with", login)
