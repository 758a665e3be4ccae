from builddoctor.cli.main import run

run()
