# From this folder: conda env create -f environment.yml && conda activate lcbhd && lcbhd lab
name: lcbhd
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      # The packages and their versions are in pyproject.toml.
      - .[all]
# On Linux with an NVIDIA GPU, you may add mamba-ssm's CUDA scan afterwards. It needs torch there:
#   MAMBA_KEEP_CUDA_BUILD=TRUE pip install --no-build-isolation mamba-ssm
